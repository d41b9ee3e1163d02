"""The drop-ins for the subsampling and neighbours of KPConv and GeoTransformer."""
