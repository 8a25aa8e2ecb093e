package servers

import (
	"context"
	"path/filepath"
)

// Cockroach starts a single CockroachDB node.
func Cockroach(ctx context.Context) (*Server, error) {
	s, err := cockroachNode(ctx, "start-single-node")
	if err != nil {
		return nil, err
	}
	return s.boot(ctx, s.command[0], "version")
}

func cockroachNode(ctx context.Context, verb string) (*Server, error) {
	bin, err := conda(ctx, "go-cockroach=19.2.7")
	if err != nil {
		return nil, err
	}
	console, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	s, err := newServer("cockroach", false)
	if err != nil {
		return nil, err
	}
	s.DSN = "cockroachdb://root@" + s.Address + "/defaultdb?sslmode=disable"
	s.command = []string{filepath.Join(bin, "cockroach"), verb, "--insecure", "--store=data", "--listen-addr=" + s.Address, "--http-addr=" + console}
	// Without these it reports home and probes cloud metadata addresses.
	s.env = []string{"COCKROACH_SKIP_ENABLING_DIAGNOSTIC_REPORTING=true", "COCKROACH_CRASH_REPORTS="}
	s.ready = s.answers("SELECT count(*) > 0 FROM [SHOW DATABASES]")
	return s, nil
}
