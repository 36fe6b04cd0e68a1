"""Stands in for Cuebot, in RQD's own environment. Launches the frame on each line of its
input, and prints each completion report."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from opencue_proto import report_pb2, report_pb2_grpc, rqd_pb2, rqd_pb2_grpc


class Reports(report_pb2_grpc.RqdReportInterfaceServicer):
    def ReportRqdStartup(self, request, context):
        return report_pb2.RqdReportRqdStartupResponse()

    def ReportStatus(self, request, context):
        return report_pb2.RqdReportStatusResponse()

    def ReportRunningFrameCompletion(self, request, context):
        report = request.frame_complete_report
        fields = [report.frame.frame_id, report.exit_status, report.exit_signal]
        sys.stdout.write(json.dumps(fields) + "\n")
        sys.stdout.flush()
        return report_pb2.RqdReportRunningFrameCompletionResponse()


server = grpc.server(ThreadPoolExecutor(4))
report_pb2_grpc.add_RqdReportInterfaceServicer_to_server(Reports(), server)
server.add_insecure_port("127.0.0.1:8443")
server.start()
print("listening", flush=True)
for line in sys.stdin:
    rqd = rqd_pb2_grpc.RqdInterfaceStub(grpc.insecure_channel("127.0.0.1:8444"))
    frame = rqd_pb2.RunFrame(**json.loads(line))
    rqd.LaunchFrame(rqd_pb2.RqdStaticLaunchFrameRequest(run_frame=frame), wait_for_ready=True)
