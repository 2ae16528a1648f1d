from rl_service.cli.main import main

main()
