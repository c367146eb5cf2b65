"""Works out which columns' units each wire has."""
