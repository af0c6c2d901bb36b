"""Running episodes on a Dask cluster. Only `client` and `worker` need the `dask` extra."""
