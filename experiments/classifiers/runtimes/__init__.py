"""The programs on which users' models ship. Their answers are the ones that offgate reports."""
