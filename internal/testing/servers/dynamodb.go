package servers

import (
	"context"
	_ "embed"
	"errors"
	"net"
	"os"
	"path/filepath"
)

//go:embed moto_serial.py
var motoScript []byte

// AWSEnv keeps the AWS SDK away from real accounts and from the metadata address.
var AWSEnv = []string{
	"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy", "AWS_SESSION_TOKEN=",
}

// DynamoDB starts moto, an emulator that keeps its data in memory.
func DynamoDB(ctx context.Context) (*Server, error) {
	bin, err := conda(ctx, "moto=5.1.22", "python=3.12", "flask", "flask-cors")
	if err != nil {
		return nil, err
	}
	s, err := newServer("moto", false)
	if err != nil {
		return nil, err
	}
	s.DSN = "dynamodb://metastore?region=us-east-1&endpoint=http://" + s.Address
	s.command, s.env = []string{filepath.Join(bin, "python"), "moto_serial.py", port(s.Address)}, AWSEnv
	s.ready = s.listening
	if err := os.WriteFile(filepath.Join(s.dir, "moto_serial.py"), motoScript, 0o644); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s.boot(ctx, s.command[0], "-c", "import moto; print(moto.__version__)")
}

func (s *Server) listening(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Address)
	if err != nil {
		return err
	}
	return conn.Close()
}
