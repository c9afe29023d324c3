from logsum.cli.main import run

run()
