from lzero_marl.cli import main

main()
