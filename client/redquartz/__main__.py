from redquartz.cli import main

main()
