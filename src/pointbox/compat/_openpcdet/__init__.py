"""The drop-in for OpenPCDet."""
