"""The compiled modules. Their calls start with sizes that the tensors tell anyway."""
