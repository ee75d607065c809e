"""`--format tokens`: packed rows of one length as raw integers, in datatrove's files."""
