"""Reading the files that users write, in the forms that they save them in, and writing files
safely.
"""
