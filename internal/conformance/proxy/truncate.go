package proxy

// CutAfter sends the client some last bytes, such as the start of a reply, and closes the connection.
func (c *Conn) CutAfter(last []byte) {
	_, _ = c.client.Write(last) // it fails only if the connection is cut already
	c.Cut()
}
