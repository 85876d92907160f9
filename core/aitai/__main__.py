from aitai.cli import main

main()
