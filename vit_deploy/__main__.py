from vit_deploy.cli.main import main

main()
