"""The programs that are built on the runtime: the command line, the report and the export."""
