"""What tsmon keeps: the notes of the user, the journal and saved choices."""
