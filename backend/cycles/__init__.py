"""Works out from the finished program how many cycles each loop takes, as a formula of its count."""
