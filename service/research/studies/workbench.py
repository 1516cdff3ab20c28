from service.research.experiments.workbench import Workbench as Workbench
