"""What keeps one trial's files from changing another's score.

`borrowing` decides how the user's files appear in a trial's working folder. `shared_files` notices
the writes that escape that folder, and `downloads` passes on the data that a trial has fetched.
"""
