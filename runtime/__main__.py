from lossloom.runtime.cli import main

main(prog_name="lossloom")
