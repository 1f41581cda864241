"""Reading and writing recordings. Each format has its reader beside its writer."""
