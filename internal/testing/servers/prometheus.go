package servers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
)

// PrometheusProgram finds "prometheus" or "promtool". conda-forge's package lacks the second.
func PrometheusProgram(ctx context.Context, name string) (string, error) {
	if program, err := exec.LookPath(name); err == nil {
		return program, nil
	}
	dir, err := debian(ctx, "prometheus", "promtool$") // It is a package of its own in later releases.
	return filepath.Join(dir, "usr/bin", name), err
}

// Prometheus starts a server that scrapes one address as the job "metastore", and evaluates a file of
// rules, at least once a second. Its DSN is the URL of its API.
func Prometheus(ctx context.Context, target, rules string) (*Server, error) {
	program, err := PrometheusProgram(ctx, "prometheus")
	if err != nil {
		return nil, err
	}
	if rules, err = filepath.Abs(rules); err != nil {
		return nil, err
	}
	s, err := newServer("prometheus", false)
	if err != nil {
		return nil, err
	}
	s.DSN = "http://" + s.Address + "/api/v1"
	s.command = []string{program, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=" + s.Address}
	s.ready = func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.Address+"/-/ready", nil)
		if err != nil {
			return err
		}
		request.Close = true
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		if reply.StatusCode != http.StatusOK {
			err = errors.New(reply.Status)
		}
		return errors.Join(err, reply.Body.Close())
	}
	config := fmt.Sprintf(`global: {scrape_interval: 1s, evaluation_interval: 250ms}
rule_files: [%q]
scrape_configs:
  - job_name: metastore
    static_configs: [{targets: [%q]}]
`, rules, target)
	if err := os.WriteFile(filepath.Join(s.dir, "prometheus.yml"), []byte(config), 0o600); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s.boot(ctx, program, "--version")
}
