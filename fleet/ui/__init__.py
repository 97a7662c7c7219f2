"""The web page of `fleet ui`, and the rows and filters that `fleet get` shares with it."""
