"""The program that every rank runs. It starts often, so it imports little."""

# Marks the worker's answers among whatever the launcher and the library print.
ANSWER_MARK = "@tuner "
