package mountcmd

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/deltamount/deltamount/internal/storage"
)

// metrics have no label for the table, so that their number does not grow with the lake.
type metrics struct {
	registry      *prometheus.Registry
	operations    *prometheus.HistogramVec
	storeCalls    *prometheus.HistogramVec
	storeFailures *prometheus.CounterVec
	storeBytes    *prometheus.CounterVec
}

func newMetrics(status func() mountStatus) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), statusCollector(status))
	storeLabels := []string{"scheme", "operation"}
	factory := promauto.With(registry)
	return &metrics{
		registry: registry,
		operations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "deltamount_fuse_operation_seconds", Help: "Time taken to answer the kernel.",
			Buckets: prometheus.ExponentialBuckets(10e-6, 10, 8),
		}, []string{"operation"}),
		storeCalls: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "deltamount_store_operation_seconds", Help: "Time taken by calls to stores, with their retries.",
			Buckets: prometheus.ExponentialBuckets(1e-3, 4, 9),
		}, storeLabels),
		storeFailures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "deltamount_store_failures_total", Help: "Calls to stores that failed after their retries.",
		}, storeLabels),
		storeBytes: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "deltamount_store_bytes_total", Help: "Bytes of objects read and written.",
		}, storeLabels),
	}
}

func (m *metrics) observeOperation(operation string, took time.Duration) {
	m.operations.WithLabelValues(operation).Observe(took.Seconds())
}

func (m *metrics) observeStore(call storage.Operation) {
	labels := []string{string(call.Scheme), call.Name}
	m.storeCalls.WithLabelValues(labels...).Observe(call.Took.Seconds())
	m.storeBytes.WithLabelValues(labels...).Add(float64(call.Bytes))
	if call.Failed {
		m.storeFailures.WithLabelValues(labels...).Inc()
	}
}

// listen serves until the process ends.
func (m *metrics) listen(address string, logger *slog.Logger) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("cannot serve metrics (%w): give another --metrics-addr, such as 127.0.0.1:9400", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	logger.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	go func() { logger.Error("metrics are no longer served", "error", server.Serve(listener)) }()
	return nil
}

// statusCollector publishes the totals of the status, from one reading of it.
type statusCollector func() mountStatus

// Describe names nothing, which spares a reading before the mount is up.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (read statusCollector) Collect(to chan<- prometheus.Metric) {
	publish := func(kind prometheus.ValueType, name, help string, value int64) {
		to <- prometheus.MustNewConstMetric(prometheus.NewDesc("deltamount_"+name, help, nil, nil), kind, float64(value))
	}
	status := read()
	failing, pending, rejected := status.totals()
	publish(prometheus.GaugeValue, "tables_loaded", "Tables that have been looked at.", int64(len(status.Tables)))
	publish(prometheus.GaugeValue, "tables_failing", "Loaded tables whose latest version cannot be read.", int64(failing))
	publish(prometheus.GaugeValue, "drops_pending", "Files in drop/ and stage/ that are not committed yet.", int64(pending))
	publish(prometheus.GaugeValue, "drops_rejected", "Files in rejected/.", int64(rejected))
	publish(prometheus.GaugeValue, "cache_used_bytes", "Bytes in the disk cache.", status.Cache.Used)
	publish(prometheus.GaugeValue, "cache_limit_bytes", "The size of the disk cache.", status.Cache.Limit)
	publish(prometheus.CounterValue, "errors_total", "Warnings and errors logged.", status.ErrorCount)
}
