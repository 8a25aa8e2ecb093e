package servers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
)

// PrometheusTools installs Prometheus, and returns the folder that has it and promtool.
func PrometheusTools(ctx context.Context) (string, error) { return conda(ctx, "prometheus=2.34.0") }

// Prometheus starts a server that scrapes one address as the job "metastore", and evaluates a file of
// rules, at least once a second. Its DSN is the URL of its API.
func Prometheus(ctx context.Context, target, rules string) (*Server, error) {
	bin, err := PrometheusTools(ctx)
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
	program := filepath.Join(bin, "prometheus")
	s.DSN = "http://" + s.Address + "/api/v1"
	s.command = []string{program, "--config.file=prometheus.yml", "--web.listen-address=" + s.Address}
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
