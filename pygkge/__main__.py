from pygkge.cli import main

main(prog_name="pygkge")
