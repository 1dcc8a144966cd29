import torch


def capture(work, **options):
    graph = torch.mydev.Graph()
    with torch.mydev.graph(graph, **options):
        assert torch.mydev.is_current_stream_capturing()
        result = work()
    return graph, result
