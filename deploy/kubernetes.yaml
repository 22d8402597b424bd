# The gateway as a sidecar: the Service sends to it, and it calls the app over the pod's loopback.
# This sample has not been run on a cluster. It needs Kubernetes 1.30 or later, your two images, and a secret:
#   kubectl create secret generic stampede-gateway \
#     --from-literal=STAMPEDE_REDIS=redis://redis:6379 --from-literal=STAMPEDE_ADMIN_TOKEN="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: stampede-gateway
data:
  stampede-gateway.toml: |
    listen = "0.0.0.0:8080"
    upstream = "http://127.0.0.1:8000"
    # The kubelet probes the pod's address. Beyond loopback, this port needs a token for all but the probes.
    admin = "0.0.0.0:9090"
    namespace = "app"
    # Only responses that state a lifetime are stored. This keeps the others too, so give /health a route with bypass:
    # ttl = "60s"
    # No page is fresh for longer, even if the app says a year, as Next.js does.
    max-ttl = "1h"
    # The app in this pod. Its purges reach the other pods through Redis.
    purge-from = ["127.0.0.1"]
    # Your ingress controller, so that the app sees each client's own address:
    # trusted-proxy = ["10.0.0.0/8"]

    # /readyz fails while this path of the app does, and for drain-delay after SIGTERM, while requests are still served.
    # While the path fails, no other pod waits for this one's fills.
    upstream-probe = "/health"
    drain-delay = "10s"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels:
      app: app
  template:
    metadata:
      labels:
        app: app
    spec:
      # Above drain-delay (10 s), drain-timeout (20 s) and the 10 s that fills get to finish.
      terminationGracePeriodSeconds: 50
      containers:
        - name: app
          image: your-app:1.0.0
          lifecycle:
            # Both containers are stopped at once, and the app must outlive the gateway's drain.
            preStop:
              sleep:
                seconds: 40
        - name: gateway
          image: stampede-gateway:0.2.0 # built from the Dockerfile
          args: [--config, /etc/stampede/stampede-gateway.toml]
          env:
            # Old and new pods share purges and no pages. The hash changes with the pod's template, and a rollback restores it.
            # Give each build an image tag of its own, or two builds would have one hash.
            - name: STAMPEDE_RELEASE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['pod-template-hash']
          envFrom:
            - secretRef:
                name: stampede-gateway
          ports:
            - name: http
              containerPort: 8080
            - name: admin
              containerPort: 9090
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            failureThreshold: 2
          # /healthz ignores the app and Redis, since a restart would cure neither.
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
          resources:
            # near-cache (64 MiB) and body-memory (256 MiB), with room for connections.
            requests:
              cpu: 100m
              memory: 512Mi
            limits:
              memory: 512Mi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: settings
              mountPath: /etc/stampede
              readOnly: true
      volumes:
        - name: settings
          configMap:
            name: stampede-gateway
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector:
    app: app
  ports:
    - name: http
      port: 80
      targetPort: http
