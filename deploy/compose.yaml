# A cluster on one machine. Put POSTGRES_PASSWORD and HOLDSHORT_SECRET_KEY in deploy/.env, then:
#
#     docker compose up --build --detach
#     docker compose run --rm server user add NAME --role admin
#
# Servers and workers also get every other variable in deploy/.env, such as HOLDSHORT_SMTP_URL or OPENAI_API_KEY.
name: holdshort

x-holdshort: &holdshort
  image: holdshort
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 30s # longer than HOLDSHORT_SHUTDOWN_SECONDS
  env_file: [{ path: .env, required: false }] # needs Compose 2.24
  environment:
    HOLDSHORT_DATABASE_URL: postgresql://holdshort:${POSTGRES_PASSWORD:?choose one, of letters and digits}@postgres/holdshort
    HOLDSHORT_REDIS_URL: redis://redis
    HOLDSHORT_SECRET_KEY: ${HOLDSHORT_SECRET_KEY:?50 random characters or more}
    HOLDSHORT_STORAGE: ${HOLDSHORT_STORAGE:-/srv/attachments}
    HOLDSHORT_URL: ${HOLDSHORT_URL:-http://127.0.0.1:8000}
    HOLDSHORT_LOG_FORMAT: ${HOLDSHORT_LOG_FORMAT:-json}
    FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-*} # the port is published on loopback only, so only the host's proxy reaches it
  volumes: [attachments:/srv/attachments]
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_started }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: holdshort
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, holdshort]
      interval: 2s
      retries: 30

  redis: # it carries only hints, so it keeps nothing
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]

  migrate:
    <<: *holdshort
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  server:
    <<: *holdshort
    ports: ["127.0.0.1:8000:8000"]
    volumes: [attachments:/srv/attachments, keys:/var/lib/holdshort] # workers don't get the seal key
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  worker:
    <<: *holdshort
    command: [worker, --app, holdshort.examples.report] # replace it with your own
    deploy: { replicas: 2 }

volumes:
  attachments:
  postgres:
  keys:
