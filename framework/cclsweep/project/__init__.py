"""A project is the application. The command line and the pytest plugin are thin layers over this package."""
