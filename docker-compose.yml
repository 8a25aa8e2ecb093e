# Current servers for "make test-compose". CockroachDB, DynamoDB Local and Consul come under their
# vendors' own terms, which you accept by running them. Nothing is kept between runs.
name: metastore-test

x-health: &health
  interval: 2s
  timeout: 5s
  retries: 60

services:
  postgres:
    image: postgres:18.6
    environment:
      POSTGRES_USER: metastore
      POSTGRES_PASSWORD: metastore
    command: [postgres, -c, max_connections=400]
    ports: ["127.0.0.1::5432"]
    healthcheck:
      <<: *health
      # Over TCP, which the temporary server of the first start does not listen on.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, metastore]

  cockroach:
    image: cockroachdb/cockroach:v26.2.5
    environment:
      COCKROACH_SKIP_ENABLING_DIAGNOSTIC_REPORTING: "true"
      COCKROACH_CRASH_REPORTS: ""
    command: [start-single-node, --insecure]
    ports: ["127.0.0.1::26257"]
    healthcheck:
      <<: *health
      test: [CMD, cockroach, sql, --insecure, -e, SELECT 1]

  dynamodb:
    image: amazon/dynamodb-local:3.3.2
    environment:
      DDB_LOCAL_TELEMETRY: "0"
    command: [-jar, DynamoDBLocal.jar, -inMemory, -sharedDb, -disableTelemetry]
    ports: ["127.0.0.1::8000"]
    healthcheck:
      <<: *health
      # Any HTTP answer will do: an unsigned request gets 400.
      test: [CMD, curl, --silent, --output, /dev/null, "http://127.0.0.1:8000"]

  consul:
    image: hashicorp/consul:1.22.7
    command:
      - agent
      - -server
      - -bootstrap
      - -client=0.0.0.0
      - -hcl=disable_update_check=true limits{http_max_conns_per_client=2000}
    ports: ["127.0.0.1::8500"]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "consul catalog nodes | grep -q dc1"]
