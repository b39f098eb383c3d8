from dvpf_cli.main import main

main()
