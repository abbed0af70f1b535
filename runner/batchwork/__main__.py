from batchwork.cli import main

main(prog_name="batchwork")
