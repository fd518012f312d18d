apiVersion: apps/v1
kind: Deployment
metadata:
  name: coreloop
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: coreloop
  template:
    metadata:
      labels:
        app: coreloop
    spec:
      # The sleep below, timeouts.drain, and a margin.
      terminationGracePeriodSeconds: 35
      # A Service called coreloop would add CORELOOP_* variables, which are warned of.
      enableServiceLinks: false
      containers:
        - name: server
          image: example.com/your-server:1.0.0
          env:
            - name: CORELOOP_LISTEN
              value: 0.0.0.0:7000
            - name: CORELOOP_ADMIN__ADDRESS
              value: 0.0.0.0:9100
            - name: CORELOOP_LOG__FORMAT
              value: json
          ports:
            - name: main
              containerPort: 7000
            - name: admin
              containerPort: 9100
          # Whole cores, and requests equal to limits: on a node with the static CPU manager
          # policy, the pod has these cores to itself and its workers are pinned to them.
          resources:
            requests:
              cpu: 2
              memory: 1Gi
            limits:
              cpu: 2
              memory: 1Gi
          startupProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            failureThreshold: 3
          # New clients still arrive for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
---
apiVersion: v1
kind: Service
metadata:
  name: coreloop
spec:
  selector:
    app: coreloop
  ports:
    - port: 7000
      targetPort: main
