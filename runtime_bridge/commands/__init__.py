"""The subcommands of `adm`."""
