from scanbridge.cli.main import program

program()
