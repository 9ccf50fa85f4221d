from tokengap.cli import main

main(prog_name="tokengap")
