package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports are below the range that systems give to outgoing connections, so that none takes one while
// its server is down.
const firstPort, portCount = 12000, 10000

// reservations keeps open, until this process ends, a UDP socket portCount above each port that it
// has chosen. That tells every test process that the port is taken, even while nothing listens on it.
var reservations struct {
	sync.Mutex
	sockets []net.PacketConn
}

// FreeAddress returns a loopback address that nothing listens on, and that no other call returns,
// in any process, while this process lives.
func FreeAddress() (address string, err error) {
	for range 100 {
		if address, err = reserve(firstPort + rand.N(portCount)); err == nil {
			break
		}
	}
	return address, err
}

func reserve(port int) (address string, err error) {
	socket, err := net.ListenPacket("udp", fmt.Sprintf("127.0.0.1:%d", port+portCount))
	if err != nil {
		return "", err
	}
	reservations.Lock()
	defer reservations.Unlock()
	reservations.sockets = append(reservations.sockets, socket)
	defer holdForks()()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
