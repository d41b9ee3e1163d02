"""Ball query and nearest neighbours."""
