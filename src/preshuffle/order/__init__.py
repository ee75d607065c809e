"""The arithmetic that decides where each example goes.

The order is part of the stored format, so golden tests pin it. Every result here depends only on
counts and on a key, a 64-bit number derived from the seed. No library's random numbers are used,
since they may change between versions.
"""
