"""Each function here sets one side up, and yields what measures a turn of it."""
