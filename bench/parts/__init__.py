"""Each module has ``rows(lab)``, which measures one part of trueup and yields its rows."""
