"""Reading users' files in the forms that they save them in, and writing files safely."""
