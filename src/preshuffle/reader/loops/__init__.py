"""What training loops do to `as_torch`: each module makes one library's loop right, or refuses it.

A dataset is not told how it is wrapped, so `callers` finds the loop on the call stack. Nothing
here imports a library until that library is running: `model` and `pieces` are imported late.
"""
