"""The functions of OpenPCDet's compiled modules."""
