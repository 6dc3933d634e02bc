"""Just enough of an HTTP/1.1 client to post a request and read its event stream."""
