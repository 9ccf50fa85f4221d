from tokengap.commands import main

main(prog_name="tokengap")
