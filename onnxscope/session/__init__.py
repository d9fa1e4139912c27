"""The state that Python calls and the widget share: the run, the cursor and the history of edits."""
