# Puts stillme in front of an application. Save it under another name, since Traefik takes a
# traefik.yml in its working folder for its static configuration:
#   traefik --entrypoints.web.address=127.0.0.1:8080 --providers.file.filename=routes.yml
# Replace DECIDE_KEY and INGEST_KEY with API keys of those scopes, and add your TLS settings.
http:
  routers:
    # The application may read an encoded slash as a real one, and so as another route.
    ambiguous:
      rule: PathRegexp(`(?i)%2f|%5c`)
      priority: 1000
      service: noop@internal
    application:
      rule: PathPrefix(`/`)
      middlewares: [add-key, check, remove-key]
      service: application
    payments:
      rule: PathPrefix(`/payments`)
      middlewares: [add-key, strict-check, remove-key]
      service: application
    # Checked assets would count as requests without behaviour.
    unchecked:
      rule: PathPrefix(`/static/`) || PathPrefix(`/auth/`)
      service: application
    # What the collector needs, on the application's own origin.
    collector:
      rule: Path(`/stillme/collector.js`) || Path(`/stillme/events`)
      middlewares: [to-v1]
      service: stillme
    token:
      rule: Path(`/stillme/token`)
      middlewares: [add-ingest-key, to-token]
      service: stillme

  middlewares:
    # forwardAuth has no headers of its own, so the key is put on the request and taken off again.
    add-key:
      headers:
        customRequestHeaders: { X-Stillme-Key: "DECIDE_KEY" }
    remove-key:
      headers:
        customRequestHeaders: { X-Stillme-Key: "" }
    check:
      forwardAuth:
        address: http://127.0.0.1:8081/v1/authorize
    strict-check:
      forwardAuth:
        address: http://127.0.0.1:8081/v1/authorize?min_score=0.6&fresh_seconds=60
    add-ingest-key:
      headers:
        customRequestHeaders: { X-Stillme-Key: "INGEST_KEY" }
    to-token:
      replacePath: { path: /v1/browser-token }
    to-v1:
      replacePathRegex: { regex: ^/stillme/(.*), replacement: /v1/$1 }

  services:
    application:
      loadBalancer:
        servers: [{ url: "http://127.0.0.1:3000" }]
    stillme:
      loadBalancer:
        servers: [{ url: "http://127.0.0.1:8081" }]
