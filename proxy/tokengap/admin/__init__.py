"""The admin port: the API, the page, and what memory keeps for them."""
