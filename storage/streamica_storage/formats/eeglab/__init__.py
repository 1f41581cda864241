"""EEGLAB: fields in a MATLAB file, and samples beside it. MNE reads them."""
