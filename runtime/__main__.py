from lossloom.runtime.apps.cli import main

main(prog_name="lossloom")
